def demo_project():
    pass
