"""Tasks whose sources are recordings, images or videos."""
