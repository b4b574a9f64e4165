/* A library whose fork handler starts a thread, as gRPC's does. That thread forks in its turn. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

int can_its_thread_fork(void);

int in_child;
static pthread_t thread;
static sem_t asked;

static void *fork_when_asked(void *success)
{
	sem_wait(&asked);
	pid_t pid = fork();
	if (pid == 0)
		_exit(0);
	return waitpid(pid, NULL, 0) == pid ? success : NULL;
}

static void after_fork_in_parent(void)
{
	if (!thread)
		pthread_create(&thread, NULL, fork_when_asked, &asked);
}

static void after_fork_in_child(void)
{
	in_child = 1;
}

__attribute__((constructor)) static void begin(void)
{
	sem_init(&asked, 0, 0);
	pthread_atfork(NULL, after_fork_in_parent, after_fork_in_child);
}

int can_its_thread_fork(void)
{
	void *success = NULL;

	sem_post(&asked);
	return pthread_join(thread, &success) == 0 && success;
}
