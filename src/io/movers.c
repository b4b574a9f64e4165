#include "io/movers.h"

#include "base/mem.h"
#include "base/thread.h"

struct movers {
	pthread_mutex_t lock; /* guards the next four */
	struct list queue;
	unsigned idle;
	bool waking; /* a thread is on its way to the queue */
	bool stopping;
	pthread_cond_t wanted;

	unsigned count;
	pthread_t threads[];
};

/* A wake-up costs as much as the loop's whole part in a sample. So a burst gets one from the loop, and each
 * thread that finds more work wakes the next. */
static void unlock_and_wake(struct movers *movers)
{
	bool wake = movers->idle && !movers->waking && !list_empty(&movers->queue);

	movers->waking |= wake;
	pthread_mutex_unlock(&movers->lock);
	if (wake)
		pthread_cond_signal(&movers->wanted);
}

/* NULL when it is time to end. */
static struct move *next_move(struct movers *movers)
{
	struct move *move = NULL;

	pthread_mutex_lock(&movers->lock);
	while (list_empty(&movers->queue) && !movers->stopping) {
		movers->idle++;
		pthread_cond_wait(&movers->wanted, &movers->lock);
		movers->idle--;
		movers->waking = false;
	}
	if (!list_empty(&movers->queue)) {
		move = list_first(&movers->queue, struct move, link);
		list_remove(&move->link);
	}
	unlock_and_wake(movers);
	return move;
}

static void *run_mover(void *movers)
{
	for (struct move *move; (move = next_move(movers));)
		move->run(move);
	return NULL;
}

struct movers *movers_new(unsigned count)
{
	struct movers *movers = mem_zero(1, sizeof(*movers) + count * sizeof(pthread_t));

	pthread_mutex_init(&movers->lock, NULL);
	pthread_cond_init(&movers->wanted, NULL);
	list_init(&movers->queue);
	while (movers->count < count && thread_start_small(&movers->threads[movers->count], "mover",
	                                                   movers->count, run_mover, movers) == 0)
		movers->count++;
	return movers;
}

void movers_add(struct movers *movers, struct move *move)
{
	if (!movers->count) {
		move->run(move);
		return;
	}
	pthread_mutex_lock(&movers->lock);
	list_append(&movers->queue, &move->link);
	unlock_and_wake(movers);
}

void movers_stop(struct movers *movers)
{
	if (!movers)
		return;
	pthread_mutex_lock(&movers->lock);
	movers->stopping = true;
	pthread_mutex_unlock(&movers->lock);
	pthread_cond_broadcast(&movers->wanted);
	while (movers->count)
		pthread_join(movers->threads[--movers->count], NULL);
}

void movers_free(struct movers *movers)
{
	if (!movers)
		return;
	movers_stop(movers);
	pthread_cond_destroy(&movers->wanted);
	pthread_mutex_destroy(&movers->lock);
	free(movers);
}
