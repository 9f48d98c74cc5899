"""Makes the GPU's decisions about a group of stages, from its genes or from estimates."""
