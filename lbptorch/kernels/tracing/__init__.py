"""Turns a torch function of one pixel, such as a colour conversion, into one loop without temporaries."""
