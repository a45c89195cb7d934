/* The replies of the Open Inference Protocol that only tell how things are. Each writes one value.
 */
#pragma once

#include "server/http/writer.h"
#include "server/models/registry.h"

/* `loaded` is NULL for a page that is not about one model. */
typedef void page_writer(struct writer *writer, const struct registry *registry,
                         const struct loaded_model *loaded);

page_writer write_server_page, write_live_page, write_ready_page, write_index_page;
page_writer write_model_page, write_model_ready_page, write_config_page;
