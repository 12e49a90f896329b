"""A seeded generator of towns and single objects. Lengths are in voxels and Z is up."""
