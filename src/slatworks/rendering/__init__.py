"""Pictures of splats and meshes. Not named `render`, which is the public function."""
