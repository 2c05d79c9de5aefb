"""Reading images and datasets, DataModules, and the feature store."""
