"""`raysr data prepare`: from a pile of images, archives and videos to clean sets."""
