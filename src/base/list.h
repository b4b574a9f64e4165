/* An intrusive, circular, doubly linked list. A removed link points to itself, so removing twice is harmless.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *list, struct list *link)
{
	link->prev = list->prev;
	link->next = list;
	list->prev->next = link;
	list->prev = link;
}

static inline void list_prepend(struct list *list, struct list *link)
{
	list_append(list->next, link);
}

static inline void list_remove(struct list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
	list_init(link);
}

#define list_first(list, type, member) container_of((list)->next, type, member)

/* The body may remove the current link, and no other. */
#define list_for_each(link, head)                                                                            \
	for (struct list *link = (head)->next, *link##_next = link->next; link != (head);                    \
	     link = link##_next, link##_next = link->next)
