"""One reader a format, each returning a `Dataset`. `recognise` picks among them."""
