# Tensors and errors: all that the kernels see of this room.
add_library(tensord_types OBJECT error.c tensor.c text.c)
set_target_properties(tensord_types PROPERTIES POSITION_INDEPENDENT_CODE ON)
tensord_open_room(tensord_types proto)
