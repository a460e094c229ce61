"""What the page can ask. Each route `POST api/<name>` takes and gives JSON, and is a method of a `RouteGroup`.

An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. A
*snapshot* is all that is known of one aspect at one moment.
"""
