"""The store and its scoped views: they open a URL, own its resources and join the layers below."""
