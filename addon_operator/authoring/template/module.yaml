# How the operator treats this module. Every key is optional; `addon-operator schema module` prints them all.

# Whether modules of a later order wait until this one has succeeded.
critical: false

# The order. Default: the number that starts the directory's name.
# weight: 10

# The release's namespace, which is created if it is missing. Default: the operator's.
# namespace: my-module

# requirements:
#   kubernetes: ">= 1.28"
#   modules: {cert-manager: ">= 1.2"}   # they run first, and must succeed

# release:
#   wait: true        # succeed only when the workloads are ready
#   timeout: 5m
#   rollback: true    # return to the last good revision if an upgrade fails
#   drift: warn       # or correct, when someone edits a field that the chart sets
#   deleteData: true  # its claims are scratch, and may be deleted with it
