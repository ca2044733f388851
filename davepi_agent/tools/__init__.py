"""What the model is offered: thin toolsets, and the policies that wrap them."""
