"""The page in a real browser. As a package, these tests share one browser and one server."""
