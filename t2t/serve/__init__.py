"""`t2t serve`: a model behind HTTP, in LibreTranslate's protocol, and a page to try it on."""
