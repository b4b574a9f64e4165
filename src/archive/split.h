/* The parts that split(1) or 7-Zip cut an archive into. A member may span two, so they are refused. */
#pragma once

#include "archive/format.h"

extern const struct archive_format split_format;
