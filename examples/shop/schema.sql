-- A shop with made-up data, for MySQL, MariaDB and PostgreSQL: 100 customers, 50 products and 300 orders.

CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL);
CREATE TABLE categories (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL);
CREATE TABLE products (
    id INT PRIMARY KEY,
    category_id INT NOT NULL,
    name VARCHAR(40) NOT NULL,
    price INT NOT NULL,
    stock INT NOT NULL
);
CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL);
CREATE TABLE order_lines (id INT PRIMARY KEY, order_id INT NOT NULL, product_id INT NOT NULL);

-- Tidewall follows the joins backwards, from a changed row to its keys, so each needs an index.
CREATE INDEX products_by_category ON products (category_id);
CREATE INDEX orders_by_customer ON orders (customer_id);
CREATE INDEX lines_by_order ON order_lines (order_id);
CREATE INDEX lines_by_product ON order_lines (product_id);

CREATE TABLE numbers AS
WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 300) SELECT n FROM counted;

INSERT INTO customers SELECT n, CONCAT('Customer ', n) FROM numbers WHERE n <= 100;
INSERT INTO categories SELECT n, CONCAT('Category ', n) FROM numbers WHERE n <= 25;
INSERT INTO products SELECT n, (n - 1) % 25 + 1, CONCAT('Product ', n), 5 + n * 37 % 90, 20 FROM numbers WHERE n <= 50;
INSERT INTO orders SELECT n, (n - 1) % 100 + 1 FROM numbers;
INSERT INTO order_lines SELECT n, n, n * 7 % 47 + 1 FROM numbers;

DROP TABLE numbers;
