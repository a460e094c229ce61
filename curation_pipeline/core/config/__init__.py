"""Typed settings, and the project file that holds them. docs/project-file.md describes each setting.

project       `ProjectConfig`: the whole file. Its sections are in inputs, mining, training, compute and automation
base          what all sections share: unknown keys are refused, and errors are put into plain words
loading       finding and reading a project file; `yaml_files` parses it safely
answers       the app's files of answers, which are added to the project's feedback
"""
