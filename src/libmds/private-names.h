/* Forced into every file of the installed library, so that the code that it shares with the commands can't
 * collide with the names of a program that links libmds.a. */
#pragma once

#define client_attach mds_private_client_attach
#define client_call mds_private_client_call
#define client_detach mds_private_client_detach
#define client_find mds_private_client_find
#define control_call mds_private_control_call
#define control_check_folder mds_private_control_check_folder
#define control_close_fds mds_private_control_close_fds
#define control_connect mds_private_control_connect
#define control_listen mds_private_control_listen
#define control_notify mds_private_control_notify
#define control_peer mds_private_control_peer
#define control_receive mds_private_control_receive
#define control_send mds_private_control_send
#define control_spare_owner mds_private_control_spare_owner
#define error_set mds_private_error_set
#define index_child mds_private_index_child
#define index_find mds_private_index_find
#define index_key mds_private_index_key
#define index_key_of_file mds_private_index_key_of_file
#define index_key_of_member mds_private_index_key_of_member
#define index_key_path mds_private_index_key_path
#define index_map mds_private_index_map
#define index_path mds_private_index_path
#define index_rank mds_private_index_rank
#define index_source_path mds_private_index_source_path
#define index_stat mds_private_index_stat
#define index_unmap mds_private_index_unmap
#define index_verify mds_private_index_verify
#define walk_is_inside mds_private_walk_is_inside
#define walk_next mds_private_walk_next
#define walk_start mds_private_walk_start
#define walk_start_after mds_private_walk_start_after
