"""The tools of the test agents. A booking is a side effect; a fare in cents is the bug."""

FARES = {"LIS": 120, "OSL": 31000}


def find_fare(city):
    return {"city": city, "fare": FARES[city]}


def count_seats(city, cabin):
    return {"cabin": cabin, "seats": 3 if cabin == "economy" else 0}


def book(city, fare):
    with open("bookings.txt", "a") as bookings:
        bookings.write(f"{city} {fare}\n")
    return {"paid": fare}


TOOLS = {function.__name__: function for function in (find_fare, count_seats, book)}
SYSTEM = "You book flights."
