"""`t2t report`: runs side by side, in one HTML file that needs no other."""
