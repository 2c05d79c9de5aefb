"""Modules that turn images into codes and histograms: a short file for each kind."""
