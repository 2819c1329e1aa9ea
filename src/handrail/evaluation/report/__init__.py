"""The HTML report: one page that loads nothing, and whose policy lets no other script or style in."""
