/* Mapping files. */
#include "preload/descriptor.h"
#include "preload/hooks/hooks.h"
#include "preload/mapping.h"
#include "preload/region.h"
#include "preload/write/sharing.h"
#include "preload/write/swap.h"

HOOK64(void *, mmap, void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	const int errno_before = errno;
	uint32_t node;

	if (!(flags & MAP_ANONYMOUS) && mounts.count &&
	    hook_result(sharing_before_mapping(sample_make_real(fd), protection, flags)) < 0)
		return MAP_FAILED;
	void *start = flags & MAP_FIXED && region_overlaps(address, length)
	                  ? mapping_map(NULL, 0, address, length, protection, flags, fd, offset)
	                  : NEXT_OR_KERNEL(void *, mmap, address, length, protection, flags, fd, offset);
	int fresh = start == MAP_FAILED ? swap_reopen_unplaced(fd, false) : -1;
	if (fresh >= 0) {
		start = hook_mmap(address, length, protection, flags, fresh, offset);
		kernel_close(descriptor_forget(fresh));
		return start;
	}
	/* The kernel has checked the arguments by the time it finds that a folder can't be mapped. gVisor
	 * hasn't checked the descriptor's access. */
	const struct view *view =
	    start == MAP_FAILED && (errno == ENODEV || (errno == EACCES && descriptor_is_uncopied(fd)))
	        ? descriptor_find_stand_in(fd, &node)
	        : NULL;
	if (!view)
		return start;
	if ((flags & MAP_SHARED && protection & PROT_WRITE && !descriptor_may_write(fd)) ||
	    descriptor_is_write_only(fd))
		return hook_fail_mapping(EACCES);
	errno = errno_before;
	hook_catch_faults(protection);
	return mapping_map(view, node, address, length, protection, flags, fd, offset);
}

FORWARD(int, munmap, (void *address, size_t length),
        region_overlaps(address, length) ? mapping_unmap(address, length)
                                         : NEXT_OR_KERNEL(int, munmap, address, length));

HOOK(int, mprotect, void *address, size_t length, int protection)
{
	if (!region_overlaps(address, length))
		return NEXT_OR_KERNEL(int, mprotect, address, length, protection);
	hook_catch_faults(protection);
	return mapping_protect(address, length, protection);
}

HOOK(void *, mremap, void *address, size_t length, size_t new_length, int flags, ...)
{
	void *new_address = flags & ~MREMAP_MAYMOVE ? ARGUMENT_AFTER(flags, void *) : NULL;

	if (region_overlaps(address, max_u64(length, 1)) ||
	    (flags & MREMAP_FIXED && region_overlaps(new_address, new_length)))
		return mapping_remap(address, length, new_length, flags, new_address);
	return NEXT_OR_KERNEL(void *, mremap, address, length, new_length, flags, new_address);
}
