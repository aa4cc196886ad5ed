"""ToolDF: the model describes the scene, plans, and calls the separator and the experts."""
