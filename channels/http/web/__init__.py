"""The web chat, the widget and the sign-in form."""
