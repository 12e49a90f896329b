"""Turn one picture into a town-scale 3D scene, and regenerate any region of it."""
