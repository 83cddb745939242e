INSERT INTO customer
SELECT * FROM (VALUES ('acme', 'pro', 17), ('globex', 'team', 1), ('initech', 'trial', 1)) AS first_customers
WHERE NOT EXISTS (SELECT 1 FROM customer);
