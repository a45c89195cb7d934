/* The daemon's figures in Prometheus's text format. No label holds a client's text. */
#pragma once

#include "server/requests/service.h"

void metrics_write(FILE *text, const struct service *service);
