#include "base/fault.h"

#include <errno.h>

#include "base/mem.h"
#include "source/layers.h"

struct faulty {
	struct source source;
	struct source *inner;
	struct loop *loop;
	/* A fault strikes once, so one of these at most is waiting to be told. */
	struct source_list *failed_list;
	struct source_read *failed_read;
	struct loop_timer timer;
};

static struct faulty *faulty_of(struct source *source)
{
	return container_of(source, struct faulty, source);
}

static void report_fault(struct loop_timer *timer)
{
	struct faulty *f = container_of(timer, struct faulty, timer);
	struct error why;

	if (f->failed_read) {
		f->failed_read->done(f->failed_read, -EIO, "injected fault");
		return;
	}
	error_set(&why, -EIO, "cannot list %s/%s: injected fault", f->source.name,
	          f->failed_list->path ? f->failed_list->path : "");
	f->failed_list->done(f->failed_list, -EIO, why.text);
}

static bool struck(struct faulty *f, struct source_list *list, struct source_read *read)
{
	if (!fault_strikes(FAULT_SOURCE))
		return false;
	f->failed_list = list;
	f->failed_read = read;
	loop_timer_start(f->loop, &f->timer, 0);
	return true;
}

static void faulty_probe(struct source *source, struct source_list *request)
{
	if (!struck(faulty_of(source), request, NULL))
		source_probe(faulty_of(source)->inner, request);
}

static void faulty_list(struct source *source, struct source_list *request)
{
	if (!struck(faulty_of(source), request, NULL))
		source_list(faulty_of(source)->inner, request);
}

static void faulty_read(struct source *source, struct source_read *request)
{
	if (!struck(faulty_of(source), NULL, request))
		source_read(faulty_of(source)->inner, request);
}

static void faulty_promote(struct source *source, struct source_read *request)
{
	if (request != faulty_of(source)->failed_read || !faulty_of(source)->timer.armed)
		source_promote(faulty_of(source)->inner, request);
}

static void faulty_wake(struct source *source)
{
	source_wake(faulty_of(source)->inner);
}

static void faulty_close(struct source *source)
{
	struct faulty *f = faulty_of(source);

	if (f->timer.armed) {
		loop_timer_stop(f->loop, &f->timer);
		report_fault(&f->timer);
	}
	source_close(f->inner);
	loop_timer_stop(f->loop, &f->timer);
	free(f);
}

struct source *fault_layer(struct source *inner, struct loop *loop)
{
	static const struct source_type type = {
	    .buffers_late = true,
	    .probe = faulty_probe,
	    .list = faulty_list,
	    .read = faulty_read,
	    .promote = faulty_promote,
	    .wake = faulty_wake,
	    .close = faulty_close,
	};
	struct faulty *f = mem_new(struct faulty);

	f->source = (struct source){.type = &type, .name = inner->name, .identity = inner->identity};
	f->inner = inner;
	f->loop = loop;
	f->timer.fire = report_fault;
	return &f->source;
}
