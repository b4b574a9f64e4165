/* Making the kernel forget what it was told to remember for ever. */
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "fuse/state.h"

#define EXPIRE_ONLY 1 /* FUSE_EXPIRE_ONLY, from Linux 6.2 */
#define FIRST_MINOR_TO_EXPIRE 38

struct forgetting {
	struct loop_job job;
	struct front *front;
	struct index index;
	uint32_t first_new;
	void (*done)(void *context);
	void *context;
};

bool front_forget_inode(const struct front *front, uint64_t inode, bool pages)
{
	struct fuse_notify_inval_inode_out notice = {inode, pages ? 0 : -1, 0};

	return front_send(front->config.fd, 0, FUSE_NOTIFY_INVAL_INODE, &notice, sizeof(notice), NULL, 0) !=
	       -ENOENT;
}

static void forget_name(const struct front *front, const struct index *index, uint32_t node, uint32_t flags)
{
	const struct index_node *record = &index->nodes[node];
	/* The last field has another name in older headers. */
	struct fuse_notify_inval_entry_out notice = {inode_of(record->parent), record->name_length, flags};
	char name[INDEX_MAX_NAME + 1];

	*(char *)mempcpy(name, index_name(index, node), notice.namelen) = '\0';
	front_send(front->config.fd, 0, FUSE_NOTIFY_INVAL_ENTRY, &notice, sizeof(notice), name,
	           notice.namelen + 1);
}

/* The kernel waits, and may not be killable, for folders that are locked by lookups, which the loop answers.
 * So names are forgotten by a process of its own: as a thread it could keep a killed server from ending, and
 * with that the next one from answering. Returns as fork does, in the parent once the child has ended. */
static pid_t fork_and_wait(const struct front *front)
{
	unsigned kept = (unsigned)front->config.fd;
	pid_t child = fork();

	if (child == 0) {
		syscall(SYS_close_range, 0, kept - 1, 0);
		syscall(SYS_close_range, kept + 1, ~0U, 0);
	}
	while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
	return child;
}

static void forget_run(struct loop_job *job)
{
	struct forgetting *forgetting = container_of(job, struct forgetting, job);
	const struct index *index = &forgetting->index;
	pid_t child = fork_and_wait(forgetting->front);

	for (uint32_t node = 0; child <= 0 && node < index->count; node++) {
		const struct index_node *record = &index->nodes[node];

		if (record->kind == INDEX_FOLDER)
			front_forget_inode(forgetting->front, inode_of(node), true);
		if (node != INDEX_ROOT && record->name_length &&
		    (node >= forgetting->first_new || record->flags & INDEX_UNLISTED))
			forget_name(forgetting->front, index, node, 0);
	}
	if (child == 0)
		_exit(0);
}

static void forget_done(struct loop_job *job)
{
	struct forgetting *forgetting = container_of(job, struct forgetting, job);

	forgetting->front->config.journal->nodes_known =
	    (uint32_t)max_u64(forgetting->first_new, forgetting->index.count);
	index_unmap(&forgetting->index);
	forgetting->done(forgetting->context);
	free(forgetting);
}

void front_forget(struct front *front, int index_fd, void (*done)(void *context), void *context)
{
	struct forgetting *forgetting = mem_alloc(sizeof(*forgetting));

	*forgetting = (struct forgetting){{.run = forget_run, .done = forget_done}, front, {0},
	                                  front->config.journal->nodes_known,       done,  context};
	index_map(&forgetting->index, index_fd);
	loop_work(front->config.loop, &forgetting->job);
}

/* For what is in the folders that the kernel knows. Unlike forgetting a name, expiring it does no harm to a
 * working directory. */
static void each_known(const struct front *front, const struct index *index, bool expire_names)
{
	for (uint32_t folder = 0; folder < index->count; folder++) {
		bool known = index->nodes[folder].kind == INDEX_FOLDER &&
		             front_forget_inode(front, inode_of(folder), false);

		for (uint64_t i = 0; known && i < index->nodes[folder].size; i++)
			if (expire_names)
				forget_name(front, index, index_children(index, folder)[i], EXPIRE_ONLY);
			else
				front_forget_inode(front, inode_of(index_children(index, folder)[i]), false);
	}
}

/* The kernel checks permissions at each step of a path. So once it has forgotten attributes it asks for them,
 * is told ESTALE where a name has changed, and looks the path up again. Only calls such as mkdir go by a name
 * alone. Expiring those needs a lock that the waiting writer may hold, so nobody waits for that. */
void front_forget_attributes(struct front *front, const struct index *index)
{
	each_known(front, index, false);
	if (front->config.journal->kernel.minor < FIRST_MINOR_TO_EXPIRE || fork_and_wait(front) != 0)
		return;
	if (fork() == 0)
		each_known(front, index, true);
	_exit(0);
}
