#include "preload/connection.h"

#include <sys/resource.h>

/* A connection is one word, so that it changes hands in one instruction: 32 bits of the socket's inode, 16 of
 * hook_forks, and the descriptor. */
#define DESCRIPTORS 65536
#define USUAL_LIMIT 1024
/* A program that is allowed fewer may need them all. */
#define MIN_LIMIT 256

static uint64_t describe(int socket, const struct stat *info)
{
	return (uint64_t)info->st_ino << 32 | (uint32_t)(hook_forks * DESCRIPTORS) | (unsigned)socket;
}

int connection_socket(uint64_t connection)
{
	return (int)(connection % DESCRIPTORS);
}

bool connection_is_intact(uint64_t kept, mode_t type, struct stat *info)
{
	return kept && kernel_stat(connection_socket(kept), "", info, AT_EMPTY_PATH) == 0 &&
	       (info->st_mode & S_IFMT) == type && (uint32_t)info->st_ino == kept >> 32;
}

/* Closes each that it comes to that is its parent's, and not this process's own. */
uint64_t connection_take(struct connections *connections)
{
	struct stat info;

	if (!hook_owns_memory())
		return 0;
	for (size_t place = 0; place < ARRAY_SIZE(connections->kept); place++) {
		uint64_t kept = atomic_exchange(&connections->kept[place], 0);

		if (!connection_is_intact(kept, S_IFSOCK, &info))
			continue;
		if (kept == describe(connection_socket(kept), &info))
			return kept;
		kernel_close(connection_socket(kept));
	}
	return 0;
}

uint64_t connection_move_up(int socket, uint64_t replaced)
{
	struct rlimit limit;
	struct stat info;
	int high = -1;

	if (hook_owns_memory() && getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= MIN_LIMIT &&
	    kernel_stat(socket, "", &info, AT_EMPTY_PATH) == 0)
		high = replaced ? (int)syscall(SYS_dup3, socket, connection_socket(replaced), O_CLOEXEC)
		                : (int)syscall(SYS_fcntl, socket, F_DUPFD_CLOEXEC,
		                               min_u64(limit.rlim_cur, USUAL_LIMIT) / 8 * 7);
	kernel_close(socket);
	if (high >= DESCRIPTORS)
		kernel_close(high);
	return high < 0 || high >= DESCRIPTORS ? 0 : describe(high, &info);
}

void connection_keep(struct connections *connections, int socket, uint64_t taken)
{
	uint64_t connection = taken ? taken : connection_move_up(socket, 0);

	if (!connection)
		return;
	for (size_t place = 0; place < ARRAY_SIZE(connections->kept); place++)
		if (atomic_compare_exchange_strong(&connections->kept[place], &(uint64_t){0}, connection))
			return;
	kernel_close(connection_socket(connection));
}

void connection_close_all(struct connections *connections)
{
	for (uint64_t kept; (kept = connection_take(connections));)
		kernel_close(connection_socket(kept));
}
