"""What `import handrail` offers. Import the names from there."""
