"""These are no `Exception`, so that the code under test cannot catch them."""


class NotSimulated(BaseException):
    """The product used something that no stand-in knows. Teach the stand-in what the real thing does."""


class BrokenPromise(BaseException):
    def __init__(self, rule, details):
        super().__init__(f"{rule}: {details}")
        self.rule = rule


class PowerCut(BaseException):
    """Ends the node code that was running."""


class ControllerLost(BaseException):
    """Ends the playbook."""
