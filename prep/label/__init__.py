"""K-SRL: have a vision-language model fill in events' roles."""
