"""The ways to ask for one thing: by keyword or position, under another name, or in a list."""
