-- What ALTER SYSTEM takes. tests/cluster/ has what it does.
ALTER SYSTEM SET workers = 0;
! 22023 invalid value for parameter "workers"
ALTER SYSTEM SET workers = 1.5;
! 22023 invalid value for parameter "workers"
ALTER SYSTEM SET workers = 1000000;
! 22023 has room for at most
ALTER SYSTEM SET work_mem = '1GB';
! 0A000 work_mem
BEGIN;
ALTER SYSTEM SET workers = 2;
! 25001 cannot run inside a transaction block
ROLLBACK;
ALTER SYSTEM SET workers TO '1';
= ALTER SYSTEM
ALTER SYSTEM SET workers TO DEFAULT;
ALTER SYSTEM RESET workers;
ALTER SYSTEM RESET ALL;
SELECT * FROM tcq_workers WHERE state NOT IN ('starting', 'ready', 'leaving');
