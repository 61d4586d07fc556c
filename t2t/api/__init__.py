"""What the commands and `import t2t` do. Import by module: translating needs no trainer."""
