// A Vulkan driver that lets Mesa's RADV compile for a card that is not there (RADV_FORCE_FAMILY).
//
// RADV's null device has no memory and no queue, both of which wgpu needs to open a device. So this
// passes all that compiling needs on to RADV, and stands in for the rest. Nothing is ever run.

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetDeviceProcAddr radv_device_function;

static void *radv_symbol(const char *name) {
    return dlsym(dlopen("libvulkan_radeon.so", RTLD_NOW), name);
}

static VkResult succeed(void) { return VK_SUCCESS; }

static VkResult create_handle(VkDevice device, const void *info, const void *hooks, uint64_t *handle) {
    static uint64_t count;
    *handle = ++count;
    return VK_SUCCESS;
}

static VkResult report_all_done(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    *value = INT64_MAX / 2;
    return VK_SUCCESS;
}

// There is one kind of memory, the host's, and a handle is its address.

static void describe_memory(VkPhysicalDevice card, VkPhysicalDeviceMemoryProperties *memory) {
    *memory = (VkPhysicalDeviceMemoryProperties){
        .memoryTypeCount = 1,
        .memoryTypes[0].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
            VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
            VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
        .memoryHeapCount = 1,
        .memoryHeaps[0] = {.size = 8ull << 30, .flags = VK_MEMORY_HEAP_DEVICE_LOCAL_BIT},
    };
}

static void describe_needs(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
    PFN_vkVoidFunction radv = radv_device_function(device, "vkGetBufferMemoryRequirements");
    ((PFN_vkGetBufferMemoryRequirements)radv)(device, buffer, needs);
    needs->memoryTypeBits = 1;
}

static VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo *info, const void *hooks, void **memory) {
    *memory = calloc(info->allocationSize, 1);
    return *memory ? VK_SUCCESS : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static void free_memory(VkDevice device, void *memory, const void *hooks) { free(memory); }

static VkResult map_memory(VkDevice device, char *memory, VkDeviceSize offset, VkDeviceSize size, VkFlags flags, void **data) {
    *data = memory + offset;
    return VK_SUCCESS;
}

// The first whose pattern is part of a function's name takes its place.
static const struct {
    const char *pattern;
    void *function;
} STAND_INS[] = {
    {"vkAllocateMemory", allocate_memory},
    {"vkFreeMemory", free_memory},
    {"vkMapMemory", map_memory},
    {"vkGetBufferMemoryRequirements", describe_needs},
    {"vkCreateSemaphore", create_handle},
    {"vkCreateFence", create_handle},
    {"SemaphoreCounterValue", report_all_done},
    {"Semaphore", succeed}, {"Fence", succeed}, {"QueueSubmit", succeed}, {"WaitIdle", succeed},
    {"vkCmd", succeed}, {"BeginCommand", succeed}, {"EndCommand", succeed}, {"ResetCommand", succeed},
    {"vkBind", succeed}, {"Unmap", succeed}, {"MappedMemory", succeed},
    {"UpdateDescriptor", succeed}, {"DebugUtils", succeed},
};

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    PFN_vkVoidFunction own = radv_device_function(device, name);
    for (size_t i = 0; own && i < sizeof STAND_INS / sizeof *STAND_INS; i++) {
        if (strstr(name, STAND_INS[i].pattern)) return STAND_INS[i].function;
    }
    return own;
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkVoidFunction own = ((PFN_vkGetInstanceProcAddr)radv_symbol(__func__))(instance, name);
    if (strstr(name, "SetDebugUtils")) return (void *)succeed;
    if (!strcmp(name, "vkGetPhysicalDeviceMemoryProperties")) return (void *)describe_memory;
    if (!own || strcmp(name, "vkGetDeviceProcAddr")) return own;
    radv_device_function = (PFN_vkGetDeviceProcAddr)own;
    return (void *)device_function;
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((VkResult(*)(uint32_t *))radv_symbol(__func__))(version);
}
