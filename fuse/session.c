/* The front end's life. */
#include <unistd.h>

#include "base/mem.h"
#include "fuse/write/requests.h"

struct front *front_start(const struct front_config *config)
{
	struct front *front = mem_new(struct front);

	*front = (struct front){.config = *config,
	                        .uid = geteuid(),
	                        .gid = getegid(),
	                        .answering = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
	list_init(&front->deferred);
	for (size_t i = 0; i < ARRAY_SIZE(front->opening); i++)
		pthread_mutex_init(&front->opening[i], NULL);
	if (!config->journal->nodes_known)
		config->journal->nodes_known = engine_index(config->engine)->count;
	if (config->layer)
		front->writable = writable_new(front);
	readers_start(front);
	return front;
}

void front_stop(struct front *front)
{
	if (!front)
		return;
	readers_stop(front);
	if (front->writable)
		writable_drain(front->writable);
	list_for_each (link, &front->deferred)
		call_give_up(container_of(link, struct call, link), -ENOTCONN);
	if (front->writable)
		writable_free(front->writable);
	free(front);
}

void front_pause(struct front *front, bool paused)
{
	if (front)
		(paused ? pthread_rwlock_wrlock : pthread_rwlock_unlock)(&front->answering);
}
