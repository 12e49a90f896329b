"""Plain data: cameras, frames, voxels, meshes, splats, regions and assets."""
