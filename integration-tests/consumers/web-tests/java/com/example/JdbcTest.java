package com.example;

/** Runs the {@link LocalTest} cases with the JDBC store on the application's embedded database. */
class JdbcTest extends LocalTest {
    @Override
    String getStoreType() {
        return "jdbc";
    }
}
