-- For PostgreSQL, after schema.sql. Its log has only the primary key of a row's old version, unless told otherwise.
-- With the whole row, a change is traced to the keys that the row bore on before, and one to `stock` is passed over.

ALTER TABLE products REPLICA IDENTITY FULL;
ALTER TABLE orders REPLICA IDENTITY FULL;
ALTER TABLE order_lines REPLICA IDENTITY FULL;
