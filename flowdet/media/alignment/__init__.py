"""Finding the homography between a colour and a thermal camera from ordinary pairs of pictures."""
