"""SPIR-V for Vulkan, written straight from the structured IR."""
