"""The statistical jump model, with the features of Shu, Yu and Mulvey (2024) and online inference."""
