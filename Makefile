# Each target is a task of tasks.py, which also runs where there is no make.
PYTHON ?= python3
TASKS := install demo test test-quick lint lock

.PHONY: $(TASKS)

$(TASKS):
	$(PYTHON) tasks.py $@
