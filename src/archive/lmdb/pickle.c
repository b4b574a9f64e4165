#include "archive/lmdb/pickle.h"

#include <errno.h>

#define MAX_VALUES 64 /* a pair with a NumPy label makes about 30 */

enum opcode {
	MARK = '(',
	STOP = '.',
	BINBYTES = 'B',
	SHORT_BINBYTES = 'C',
	BININT = 'J',
	BININT1 = 'K',
	BININT2 = 'M',
	NONE = 'N',
	REDUCE = 'R',
	BINSTRING = 'T',
	SHORT_BINSTRING = 'U',
	BINUNICODE = 'X',
	EMPTY_LIST = ']',
	BUILD = 'b',
	GLOBAL = 'c',
	APPENDS = 'e',
	BINPUT = 'q',
	LONG_BINPUT = 'r',
	TUPLE = 't',
	PROTO = 0x80,
	TUPLE1 = 0x85,
	TUPLE2 = 0x86,
	TUPLE3 = 0x87,
	NEWTRUE = 0x88,
	NEWFALSE = 0x89,
	LONG1 = 0x8a,
	SHORT_BINUNICODE = 0x8c,
	BINBYTES8 = 0x8e,
	STACK_GLOBAL = 0x93,
	MEMOIZE = 0x94,
	FRAME = 0x95,
	BYTEARRAY8 = 0x96,
};

enum kind {
	KIND_OTHER,
	KIND_MARK,
	KIND_NONE,
	KIND_INTEGER,
	KIND_TEXT,
	KIND_BYTES,
	KIND_LATIN1,   /* bytes, spelled as text */
	KIND_NAME,     /* of a function or class, without its module */
	KIND_DTYPE,    /* NumPy's code for a type, such as "i8" */
	KIND_SEQUENCE, /* `number` is its length */
};

struct value {
	enum kind kind;
	int64_t number;
	struct cursor bytes;
	const struct value *first, *second;
};

/* Any trouble fails `input`. */
struct machine {
	struct cursor input;
	struct value values[MAX_VALUES];
	const struct value *stack[MAX_VALUES];
	size_t made, height;
};

static const struct value nothing;

static void push(struct machine *m, struct value value)
{
	if (m->made == MAX_VALUES) {
		cursor_fail(&m->input);
		return;
	}
	m->values[m->made] = value;
	m->stack[m->height++] = &m->values[m->made++];
}

static const struct value *pop(struct machine *m)
{
	if (m->height > 0)
		return m->stack[--m->height];
	cursor_fail(&m->input);
	return &nothing;
}

static void push_integer(struct machine *m, int64_t number)
{
	push(m, (struct value){.kind = KIND_INTEGER, .number = number});
}

static void push_signed(struct machine *m, unsigned size)
{
	if (size > 8)
		cursor_fail(&m->input);
	else
		push_integer(m, records_signed(cursor_le(&m->input, size), size));
}

static void push_string(struct machine *m, enum kind kind, unsigned length_size)
{
	uint64_t length = cursor_le(&m->input, length_size);

	push(m, (struct value){.kind = kind, .bytes = cursor_slice(&m->input, length)});
}

static struct value pop_sequence(struct machine *m, size_t length)
{
	struct value sequence = {KIND_SEQUENCE, (int64_t)length, .first = &nothing, .second = &nothing};

	for (size_t i = 0; i < length; i++) {
		sequence.second = sequence.first;
		sequence.first = pop(m);
	}
	return sequence;
}

static struct value pop_to_mark(struct machine *m)
{
	size_t length = 0;

	while (length < m->height && m->stack[m->height - 1 - length]->kind != KIND_MARK)
		length++;

	struct value sequence = pop_sequence(m, length);
	pop(m);
	return sequence;
}

static void fill_list(struct machine *m)
{
	struct value items = pop_to_mark(m);
	const struct value *list = pop(m);

	push(m, list->kind == KIND_SEQUENCE && list->number == 0 ? items : nothing);
}

static struct cursor take_line(struct cursor *c)
{
	struct cursor line = *c;
	size_t length = 0;

	while (cursor_u8(c) != '\n' && !c->failed)
		length++;
	return cursor_slice(&line, length);
}

static struct value numpy_integer(const struct value *type, const struct value *data)
{
	struct cursor code = type->bytes;
	struct cursor bytes = data->bytes;
	uint8_t letter = cursor_u8(&code);
	unsigned size = cursor_u8(&code) - (unsigned)'0';

	if (type->kind != KIND_DTYPE || data->kind != KIND_BYTES || (letter != 'i' && letter != 'u') ||
	    size < 1 || size > 8 || size != bytes.left)
		return nothing;

	uint64_t number = cursor_le(&bytes, size);
	return (struct value){KIND_INTEGER,
	                      .number = letter == 'i' ? records_signed(number, size) : (int64_t)number};
}

/* Works out what one of the three calls that we know would have returned. */
static void reduce(struct machine *m)
{
	const struct value *arguments = pop(m);
	const struct value *function = pop(m);
	struct value result = nothing;

	if (function->kind == KIND_NAME && arguments->kind == KIND_SEQUENCE && arguments->number >= 2) {
		const struct value *first = arguments->first;

		if (records_text_is(function->bytes, "scalar"))
			result = numpy_integer(first, arguments->second);
		else if (records_text_is(function->bytes, "dtype"))
			result = (struct value){KIND_DTYPE, .bytes = first->bytes};
		else if (records_text_is(function->bytes, "encode") && first->kind == KIND_TEXT &&
		         records_text_is(arguments->second->bytes, "latin1"))
			result = (struct value){KIND_LATIN1, .bytes = first->bytes};
	}
	push(m, result);
}

/* A dtype's state gives its byte order. */
static void build(struct machine *m)
{
	const struct value *state = pop(m);

	if (state->kind != KIND_SEQUENCE || records_text_is(state->second->bytes, ">"))
		cursor_fail(&m->input);
}

static bool push_literal(struct machine *m, uint8_t opcode)
{
	switch (opcode) {
	case NONE:
		push(m, (struct value){.kind = KIND_NONE});
		break;
	case NEWTRUE:
	case NEWFALSE:
		push_integer(m, opcode == NEWTRUE);
		break;
	case BININT1:
	case BININT2:
		push_integer(m, (int64_t)cursor_le(&m->input, opcode == BININT1 ? 1 : 2));
		break;
	case BININT:
	case LONG1:
		push_signed(m, opcode == BININT ? 4 : cursor_u8(&m->input));
		break;
	case SHORT_BINBYTES:
	case SHORT_BINSTRING:
		push_string(m, KIND_BYTES, 1);
		break;
	case BINBYTES:
	case BINSTRING:
		push_string(m, KIND_BYTES, 4);
		break;
	case BINBYTES8:
	case BYTEARRAY8:
		push_string(m, KIND_BYTES, 8);
		break;
	case SHORT_BINUNICODE:
	case BINUNICODE:
		push_string(m, KIND_TEXT, opcode == BINUNICODE ? 4 : 1);
		break;
	default:
		return false;
	}
	return true;
}

static void step(struct machine *m, uint8_t opcode)
{
	switch (opcode) {
	case MEMOIZE: /* a pair refers to nothing twice, so no memo is kept */
		break;
	case PROTO:
	case BINPUT:
		cursor_bytes(&m->input, 1);
		break;
	case LONG_BINPUT:
	case FRAME:
		cursor_bytes(&m->input, opcode == FRAME ? 8 : 4);
		break;
	case MARK:
		push(m, (struct value){.kind = KIND_MARK});
		break;
	case EMPTY_LIST:
		push(m, pop_sequence(m, 0));
		break;
	case TUPLE1:
	case TUPLE2:
	case TUPLE3:
		push(m, pop_sequence(m, 1U + opcode - TUPLE1));
		break;
	case TUPLE:
		push(m, pop_to_mark(m));
		break;
	case APPENDS:
		fill_list(m);
		break;
	case GLOBAL:
		take_line(&m->input);
		push(m, (struct value){KIND_NAME, .bytes = take_line(&m->input)});
		break;
	case STACK_GLOBAL:
		push(m, (struct value){KIND_NAME, .bytes = pop_sequence(m, 2).second->bytes});
		break;
	case REDUCE:
		reduce(m);
		break;
	case BUILD:
		build(m);
		break;
	default:
		if (!push_literal(m, opcode))
			cursor_fail(&m->input);
	}
}

static uint8_t take_latin1(struct cursor *text)
{
	uint8_t lead = cursor_u8(text);

	if (lead < 0x80)
		return lead;

	uint8_t rest = cursor_u8(text);
	if ((lead & 0xfe) != 0xc2 || (rest & 0xc0) != 0x80)
		cursor_fail(text);
	return (uint8_t)(lead << 6 | (rest & 0x3f));
}

int pickle_decode_latin1(const struct index_node *node, const void *in, void *out, struct error *error)
{
	struct cursor text = cursor_make(in, node->length);

	for (uint64_t i = 0; i < node->size; i++)
		((uint8_t *)out)[i] = take_latin1(&text);
	return text.failed || text.left ? error_set(error, -EBADMSG, "its pickle is damaged") : 0;
}

static bool measure_latin1(struct cursor text, struct archive_sample *sample, struct archive_extent *image)
{
	uint8_t head[RECORDS_HEAD_SIZE];

	for (image->size = 0; text.left > 0; image->size++) {
		uint8_t byte = take_latin1(&text);

		if (image->size < sizeof(head))
			head[image->size] = byte;
	}
	image->codec = CODEC_LATIN1;
	sample->extension = records_extension(cursor_make(head, min_u64(image->size, sizeof(head))));
	return !text.failed;
}

static bool set_label(const struct value *label, struct archive_sample *sample)
{
	sample->label_kind = label->kind == KIND_INTEGER ? LABEL_NUMBER : LABEL_NONE;
	sample->label_number = label->number;
	if (label->kind == KIND_TEXT || label->kind == KIND_BYTES) {
		sample->label_kind = LABEL_TEXT;
		sample->label_text = (const char *)label->bytes.at;
		sample->label_length = label->bytes.left;
	}
	return sample->label_kind != LABEL_NONE || label->kind == KIND_NONE;
}

bool pickle_read_pair(struct cursor pickle, struct archive_sample *sample, struct archive_extent *image)
{
	struct machine m = {.input = pickle};

	for (uint8_t opcode; !m.input.failed && (opcode = cursor_u8(&m.input)) != STOP;)
		step(&m, opcode);

	const struct value *pair = pop(&m);
	if (m.input.failed || pair->kind != KIND_SEQUENCE || pair->number != 2 ||
	    !set_label(pair->second, sample))
		return false;

	const struct value *data = pair->first;
	if (data->kind != KIND_BYTES && data->kind != KIND_LATIN1)
		return false;
	*image = records_raw_extent((uint64_t)(data->bytes.at - pickle.at), data->bytes.left);
	sample->extension = records_extension(data->bytes);
	return data->kind == KIND_BYTES || measure_latin1(data->bytes, sample, image);
}
