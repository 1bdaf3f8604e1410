"""Vulkan devices, through ctypes. Importing this does not load Vulkan."""
