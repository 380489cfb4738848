"""The page that shows the library in a browser, and the tools that build and serve it."""
