#: Short name to (posteriordb's name, a function from its data to a model).
MODELS = {}


def posterior(name):
    def register(build):
        MODELS[build.__name__] = name, build
        return build

    return register
