"""Inner loops on three back ends, and the ``torch.library`` ops that choose among them."""
